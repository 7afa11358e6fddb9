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
/// In the call that times them.
const LOADS: u64 = 64;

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

#[derive(serde::Serialize)]
struct Printed {
    #[serde(flatten)]
    cost: profile::Cost,
    #[serde(skip_serializing_if = "Option::is_none")]
    access_ns: Option<f64>,
}

/// Runs the command.
pub fn run(args: Args) -> Result<ExitCode> {
    // Read first, so that a bad file costs no wait.
    let profile = args.into.as_deref().map(files::read_profile).transpose()?;
    let (samples, access_ns) = measure(args.rounds)?;
    let fit = Fit::of(&samples);

    if let Some((path, mut profile)) = args.into.zip(profile) {
        (profile.cost, profile.access_ns) = (Some(fit.cost), access_ns.unwrap_or(0.0));
        files::write_json(&path, &profile)?;
    }
    let printed = Printed { cost: fit.cost, access_ns };
    let text =
        if args.json { serde_json::to_string(&printed)? } else { table(&fit, access_ns, &samples) };
    writeln!(io::stdout(), "{text}")?;
    Ok(ExitCode::SUCCESS)
}

/// Each round takes the sizes in a new order, so that a slow spell or a warm cache favours none.
///
/// Also gives the nanoseconds of an access, where modules can be carved.
fn measure(rounds: u32) -> Result<(Vec<Sample>, Option<f64>)> {
    let sizes = (0..=MAX_BYTES).step_by(STEP_BYTES);
    let mut times: Vec<_> = sizes.map(|bytes| (bytes, Vec::new())).collect();
    let device = Device::open(times.len() * rounds as usize, MAX_BYTES)?;
    let (mut random, mut with_loads) = (fastrand::Rng::with_seed(1), Vec::new());
    for _ in 0..rounds {
        random.shuffle(&mut times);
        for (bytes, times) in &mut times {
            times.push(device.call(*bytes)? as f64);
        }
        with_loads.extend(device.call_with_loads(LOADS)?.map(|ns| ns as f64));
    }
    times.sort_by_key(|&(bytes, _)| bytes);
    let mut samples: Vec<_> =
        times.into_iter().map(|(bytes, times)| Sample::of(bytes, times)).collect();
    let loads_ns = (!with_loads.is_empty()).then(|| Sample::of(0, with_loads).ns - samples[0].ns);
    let access_ns = loads_ns.map(|ns| (ns / LOADS as f64).max(0.0).round());
    if let Some(access_ns) = access_ns {
        // The program calls back once, so this leaves the mean of a call each way.
        let one_call = samples[0].ns / 2.0;
        samples.iter_mut().for_each(|sample| sample.ns -= one_call);
        // Its request for the bytes is an access, and counts as one.
        samples[1..].iter_mut().for_each(|sample| sample.ns -= access_ns);
    }
    Ok((samples, access_ns))
}

fn table(fit: &Fit, access_ns: Option<f64>, samples: &[Sample]) -> String {
    let access = access_ns.map(|ns| format!("access_ns {ns}\n")).unwrap_or_default();
    let mut text = format!(
        "call_ns  {}\nbyte_ns  {}\n{access}r²       {:.3}\n\n{:>6} {:>12} {:>12}",
        fit.cost.call_ns, fit.cost.byte_ns, fit.r_squared, "bytes", "median ns", "fitted ns"
    );
    for &Sample { bytes, ns } in samples {
        text += &format!("\n{bytes:>6} {ns:>12.0} {:>12.0}", fit.at(bytes));
    }
    text
}
