//! Turns one original into its copy: rewritten, verified, and then signed.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use elfsplit::sign::Signer;
use elfsplit::{PicOptions, Report, Rerandomization, Rewritten, SplitOptions};

use super::config::Rewrite;
use super::runtime::Runtime;

/// What all the modules of one kernel share.
pub struct Rewriter<'a> {
    pub options: &'a SplitOptions,
    pub runtime: Runtime,
    pub signer: Option<Signer>,
}

impl Rewriter<'_> {
    /// The uncompressed copy, and a report for each rewrite.
    pub fn run(
        &self,
        mut module: Vec<u8>,
        rewrites: &BTreeSet<Rewrite>,
    ) -> Result<(Vec<u8>, Vec<Report>)> {
        let mut reports = Vec::new();
        let mut verified = |original: &[u8], Rewritten { bytes, report }| {
            if let Some(finding) = verify::check(original, &bytes)?.findings.first() {
                bail!("the rewritten module does not verify: {finding}");
            }
            reports.push(report);
            Ok(bytes)
        };
        if rewrites.contains(&Rewrite::Split) {
            module = verified(&module, elfsplit::split(&module, self.options)?)?;
        }
        let moves = rewrites.contains(&Rewrite::Rerandomize);
        if moves || rewrites.contains(&Rewrite::Pic) {
            let mut options = PicOptions::default();
            options.rerandomize = moves.then(Rerandomization::default);
            options.skip.clone_from(&self.options.skip);
            module = verified(&module, elfsplit::pic(&module, &options)?)?;
        }
        self.runtime.check_serves(&module)?;
        if let Some(signer) = &self.signer {
            module = signer.sign(module)?;
        }
        Ok((module, reports))
    }
}
