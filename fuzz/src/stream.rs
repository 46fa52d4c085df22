//! An input as bytes that arrive in pieces.

use std::{sync::LazyLock, time::Duration};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex, split},
    runtime::{Builder, Runtime},
    task::yield_now,
    time::{sleep, timeout},
};

/// Its clock jumps to the next timer whenever all tasks wait, so deadlines cost no time.
pub static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_current_thread().enable_all().start_paused(true).build().unwrap());

/// Beyond every deadline of the gateway's.
const FOR_EVER: Duration = Duration::from_hours(3);

/// Random numbers that depend on the input alone, so that a finding can be replayed.
pub fn random_for(input: &[u8]) -> fastrand::Rng {
    fastrand::Rng::with_seed(
        input.iter().fold(0, |hash: u64, &byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)),
    )
}

/// Cuts `bytes` at random, sometimes at every byte.
pub fn pieces(mut bytes: &[u8]) -> Vec<&[u8]> {
    let mut random = random_for(bytes);
    let longest = random.choice([1, 3, 20, bytes.len()]).unwrap();
    let next = || (!bytes.is_empty()).then(|| bytes.split_off(..random.usize(1..=longest).min(bytes.len())).unwrap());
    std::iter::from_fn(next).collect()
}

/// Plays a client that sends `pieces` one by one and then closes. Returns what `server` did, and what it wrote.
pub fn converse<T>(pieces: &[&[u8]], server: impl AsyncFnOnce(DuplexStream) -> T) -> (T, Vec<u8>) {
    let (ours, theirs) = duplex(1 << 20);
    let ((mut reader, mut writer), mut heard) = (split(ours), Vec::new());
    let speak = async {
        for piece in pieces {
            writer.write_all(piece).await.ok();
            yield_now().await;
        }
        // Until the server has done all that it can, since an HTTP server gives up on a client that has closed.
        sleep(Duration::from_millis(1)).await;
        writer.shutdown().await.ok();
    };
    let all = async { tokio::join!(server(theirs), speak, reader.read_to_end(&mut heard)).0 };
    let outcome = RUNTIME.block_on(async { timeout(FOR_EVER, all).await });
    (outcome.expect("the connection outlived its client and every deadline"), heard)
}
