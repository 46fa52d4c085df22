//! The guest protocol reads as a naive parser does, at any split, and what one end writes is what the other reads.
#![no_main]

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tollkeep_fuzz::stream::{RUNTIME, converse, pieces};
use tollkeep_guest_protocol::{Framed, Opening, Setup};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (read, _) = converse(&pieces(input), async |mut stream| {
        let (opening, mut data) = (Opening::read(&mut stream).await.ok()?, Vec::new());
        let is_clean = Framed::new(stream).read_to_end(&mut data).await.is_ok();
        Some((opening.to_bytes(), data, is_clean))
    });
    if let Some((opening, data, is_clean)) = read {
        assert_eq!((data, is_clean), naive(input.strip_prefix(&*opening).expect("an opening has two spellings")));
    }
    RUNTIME.block_on(async {
        let mut framed = Framed::new(Vec::new());
        for piece in pieces(input) {
            framed.write_all(piece).await.unwrap();
        }
        framed.shutdown().await.unwrap();
        assert_eq!(naive(&framed.into_inner()), (input.to_vec(), true));

        let message = [&u32::try_from(input.len()).unwrap().to_be_bytes(), input].concat();
        if let Ok(setup) = Setup::read(&mut &*message).await {
            assert_eq!(Setup::read(&mut &*setup.to_bytes().unwrap()).await.unwrap(), setup);
        }
    });
});

/// The data of some frames, and whether they end cleanly.
fn naive(mut frames: &[u8]) -> (Vec<u8>, bool) {
    let mut data = Vec::new();
    while let Some((length, rest)) = frames.split_first_chunk() {
        let length = usize::from(u16::from_be_bytes(*length));
        if length == 0 {
            return (data, true);
        }
        data.extend(rest.iter().take(length));
        frames = rest.get(length..).unwrap_or_default();
    }
    (data, false)
}
