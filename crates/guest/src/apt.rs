//! Downloads and unpacks Debian packages, without root and without installing them.

use std::fs;
use std::path::Path;

use crate::error::{At, Error, Result};
use crate::tool::Tool;
use crate::{Cache, Notice};

/// The names of the packages that the newest version of `package` depends on.
pub(crate) fn dependencies(cache: &Cache, package: &str) -> Result<Vec<String>> {
    let listing = with_package_lists(cache, package, |options| {
        let listing = Tool::APT_CACHE
            .run(|apt| apt.args(options).args(["depends", "--important", "--", package]))?;
        // apt knows a package that is merely mentioned by another, and lists nothing for it.
        if !listing.contains("Depends: ") {
            return Err(Tool::APT_CACHE.failed("it is in none of this machine's package sources"));
        }
        Ok(listing)
    })?;
    let names = listing.lines().filter_map(|line| line.split_once("Depends: "));
    Ok(names.map(|(_, name)| name.to_owned()).collect())
}

/// Unpacks the newest version of `package` into `folder`.
pub(crate) fn unpack(cache: &Cache, package: &str, folder: &Path) -> Result<()> {
    cache.notify(Notice::Downloading(package.to_owned()));
    let downloads = tempfile::tempdir_in(folder).at(folder)?;
    with_package_lists(cache, package, |options| {
        Tool::APT_GET
            .run(|apt| apt.current_dir(&downloads).args(options).args(["download", "--", package]))
    })?;
    for archive in fs::read_dir(&downloads).at(folder)? {
        let archive = archive.at(folder)?.path();
        Tool::DPKG_DEB.run(|dpkg| dpkg.arg("-x").arg(archive).arg(folder))?;
    }
    Ok(())
}

/// Tries the host's package lists and then, as they may be missing or stale, fresh private ones.
fn with_package_lists(
    cache: &Cache,
    package: &str,
    attempt: impl Fn(&[String]) -> Result<String>,
) -> Result<String> {
    // Without this, apt takes a name that it does not know for a regular expression.
    let mut options = vec!["-oAPT::Cmd::Pattern-Only=true".to_owned()];
    match attempt(&options) {
        Err(Error::ToolFailed { .. }) => {}
        settled => return settled,
    }

    let _lock = cache.lock("apt")?;
    cache.notify(Notice::UpdatingPackageLists);
    let private = cache.root().join("apt");
    fs::create_dir_all(private.join("lists/partial")).at(&private)?;
    options.extend([
        format!("-oDir::State::lists={}/lists", private.display()),
        format!("-oDir::Cache={}", private.display()),
        "-oDir::State::status=/dev/null".to_owned(),
    ]);
    // One broken source fails the update, and yet the others may have the package.
    let update = Tool::APT_GET.run(|apt| apt.args(&options).args(["update", "--error-on=any"]));
    attempt(&options).map_err(|error| {
        let cause = match update {
            Ok(_) => error.to_string(),
            Err(update) => format!("{error}\nbefore that, {update}"),
        };
        Error::Package { package: package.to_owned(), cause }
    })
}
