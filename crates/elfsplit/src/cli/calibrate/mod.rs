//! `elfsplit calibrate`: the cost line of a call from the kernel to user space.

mod device;
mod fit;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

use super::files;
use device::Device;
use fit::{Fit, Sample};

/// The paper's range of sizes, in coarser steps.
const MAX_BYTES: usize = 60 << 10;
const STEP_BYTES: usize = 4 << 10;

#[derive(clap::Args)]
pub struct Args {
    /// Print only an object that can stand as a profile's "cost"
    #[arg(long)]
    json: bool,
    /// Store the result as the cost of this profile
    #[arg(long, value_name = "PROFILE")]
    into: Option<PathBuf>,
    /// Calls to time at each size
    #[arg(long, value_name = "N", default_value_t = 500, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    rounds: u32,
}

/// Runs the command.
pub fn run(args: Args) -> Result<ExitCode> {
    // Read first, so that a bad file costs no wait.
    let profile = args.into.as_deref().map(files::read_profile).transpose()?;
    let samples = measure(args.rounds)?;
    let fit = Fit::of(&samples);

    if let Some((path, mut profile)) = args.into.zip(profile) {
        profile.cost = Some(fit.cost);
        files::write_profile(&path, &profile)?;
    }
    let text = if args.json { serde_json::to_string(&fit.cost)? } else { table(&fit, &samples) };
    writeln!(io::stdout(), "{text}")?;
    Ok(ExitCode::SUCCESS)
}

/// Each round takes the sizes in a new order, so that a slow spell or a warm cache favours none.
fn measure(rounds: u32) -> Result<Vec<Sample>> {
    let device = Device::open()?;
    let sizes = (0..=MAX_BYTES).step_by(STEP_BYTES);
    let mut times: Vec<_> = sizes.map(|bytes| (bytes, Vec::new())).collect();
    device.serve(times.len() * rounds as usize, MAX_BYTES)?;
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..rounds {
        random.shuffle(&mut times);
        for (bytes, times) in &mut times {
            times.push(device.call(*bytes)? as f64);
        }
    }
    times.sort_by_key(|&(bytes, _)| bytes);
    Ok(times.into_iter().map(|(bytes, times)| Sample::of(bytes, times)).collect())
}

fn table(fit: &Fit, samples: &[Sample]) -> String {
    let mut text = format!(
        "call_ns  {}\nbyte_ns  {}\nr²       {:.3}\n\n{:>6} {:>12} {:>12}",
        fit.cost.call_ns, fit.cost.byte_ns, fit.r_squared, "bytes", "median ns", "fitted ns"
    );
    for &Sample { bytes, ns } in samples {
        text += &format!("\n{bytes:>6} {ns:>12.0} {:>12.0}", fit.at(bytes));
    }
    text
}
