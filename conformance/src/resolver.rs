//! The DNS server that the gateway is told to ask. It records every question.

use std::{
    collections::HashMap,
    net::{IpAddr, UdpSocket},
    sync::{Arc, Mutex},
    thread,
};

use hickory_proto::{
    op::{Message, ResponseCode},
    rr::{RData, Record, RecordType},
};

use crate::network::PUBLIC;

pub(crate) const ADDRESS: &str = "127.0.0.1:5300";

/// Answers every name with [`PUBLIC`] unless told otherwise. No answer may be cached.
#[derive(Clone, Default)]
pub struct Resolver(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    /// Each name's coming answers. The last one stays.
    answers: HashMap<String, Vec<Vec<IpAddr>>>,
    asked: Vec<String>,
    drops_ipv6: bool,
}

impl Resolver {
    pub(crate) fn start() -> Self {
        let (socket, resolver) = (UdpSocket::bind(ADDRESS).unwrap(), Self::default());
        let state = resolver.0.clone();
        thread::spawn(move || {
            let mut packet = [0; 4096];
            while let Ok((length, peer)) = socket.recv_from(&mut packet) {
                let (query, mut state) = (Message::from_vec(&packet[..length]).unwrap(), state.lock().unwrap());
                if !(state.drops_ipv6 && query.queries[0].query_type == RecordType::AAAA) {
                    socket.send_to(&state.answer(&query).to_vec().unwrap(), peer).unwrap();
                }
            }
        });
        resolver
    }

    /// Sets the addresses of `name`. With none, the name does not exist.
    pub fn set(&self, name: &str, addresses: &[&str]) {
        self.set_in_turn(name, &[addresses]);
    }

    /// Gives each A query for `name` the next of `answers`, and the last one from then on.
    pub fn set_in_turn(&self, name: &str, answers: &[&[&str]]) {
        let parse = |addresses: &&[&str]| addresses.iter().map(|address| address.parse().unwrap()).collect();
        self.0.lock().unwrap().answers.insert(name.into(), answers.iter().map(parse).collect());
    }

    /// From now on, AAAA questions get no answer at all.
    pub fn drop_ipv6_questions(&self) {
        self.0.lock().unwrap().drops_ipv6 = true;
    }

    /// The name in each question so far.
    pub fn asked(&self) -> Vec<String> {
        self.0.lock().unwrap().asked.clone()
    }

    /// Fails if anything has been asked.
    #[track_caller]
    pub fn assert_untouched(&self) {
        assert_eq!(self.asked(), [""; 0], "the resolver was asked");
    }
}

impl State {
    fn answer(&mut self, query: &Message) -> Message {
        let question = &query.queries[0];
        let name = question.name.to_ascii().trim_end_matches('.').to_ascii_lowercase();
        self.asked.push(name.clone());
        let addresses = match self.answers.get_mut(&name) {
            Some(turns) if turns.len() > 1 && question.query_type == RecordType::A => turns.remove(0),
            Some(turns) => turns[0].clone(),
            None => vec![PUBLIC.parse().unwrap()],
        };
        let mut answer = Message::response(query.metadata.id, query.metadata.op_code);
        answer.metadata.recursion_available = true;
        if addresses.is_empty() {
            answer.metadata.response_code = ResponseCode::NXDomain;
        }
        let records =
            addresses.into_iter().map(|address| Record::from_rdata(question.name.clone(), 0, RData::from(address)));
        answer.add_answers(records.filter(|record| record.record_type() == question.query_type));
        answer.add_query(question.clone());
        answer
    }
}
