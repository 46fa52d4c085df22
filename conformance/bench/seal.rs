//! A part of the `audit-log` benchmark: `seal SAMPLE LOG COUNT` repeats the records of SAMPLE until LOG has COUNT.
//!
//! It writes each batch twice, as it is and through the chain, and prints the seconds that either way took in all.

use std::{
    env,
    error::Error,
    fs::{self, File},
    io::Write,
    path::Path,
    time::{Duration, Instant},
};

use tollkeep_audit_log::{Log, Options, Rotation, SigningKey};

/// What a busy gateway gathers for one write.
const BATCH: usize = 64;

fn main() -> Result<(), Box<dyn Error>> {
    let [_, sample, path, count] = &env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: seal SAMPLE LOG COUNT".into());
    };
    let (sample, path, count) = (fs::read_to_string(sample)?, Path::new(path), count.parse::<usize>()?);
    let key = SigningKey::generate_pem().and_then(|pem| SigningKey::from_pem(&pem)).ok_or("no key")?;
    let private_folder = path.parent().map(Into::into);
    let (checkpoint_every, rotation) = (Duration::from_secs(10), Rotation::default());
    let mut log = Log::open(path, key, &Options { checkpoint_every, rotation, private_folder, is_in_sight: false })?;
    let mut plain = File::create(path.with_extension("plain"))?;

    let mut records = sample.split_inclusive('\n').cycle().take(count).peekable();
    let (mut batch, mut unchained, mut chained) = (Vec::new(), Duration::ZERO, Duration::ZERO);
    while records.peek().is_some() {
        records.by_ref().take(BATCH).for_each(|record| batch.extend_from_slice(record.as_bytes()));
        let start = Instant::now();
        plain.write_all(&batch)?;
        let middle = Instant::now();
        log.append(&mut batch)?;
        (unchained, chained) = (unchained + (middle - start), chained + middle.elapsed());
    }
    fs::remove_file(path.with_extension("plain"))?;
    log.close()?;
    println!("{} {}", unchained.as_secs_f64(), chained.as_secs_f64());
    Ok(())
}
