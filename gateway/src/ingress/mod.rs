//! The ways in. Each yields a byte stream, its sandbox and a [`Target`], and [`route`] takes it from there.

mod blocks;
#[cfg(fuzzing)]
pub(crate) mod fuzzing;
mod heads;
mod hello;
mod http1;
mod http2;
mod listen;
mod login;
mod proxy;
mod resets;
mod route;
mod socks;
mod wire;

pub(crate) use self::{
    listen::{Listener, accept, listen},
    login::{Login, Password},
    proxy::{logged_in, proxy},
    route::{Target, captured, route},
};
