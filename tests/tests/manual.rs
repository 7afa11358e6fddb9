//! The man pages and completions that both commands give of themselves, and the manual's links.

use std::fs;
use std::path::Path;
use std::process::Command;

use product_tests::{OrFail, elfsplit_binary, partition_binary, run_on_host, scratch_folder};

#[test]
fn bash_completes_a_commands_options() {
    for (program, words, completion) in [
        (elfsplit_binary(), "elfsplit split --har", "--harden\n"),
        (partition_binary(), "partition solve --lam", "--lambda\n"),
    ] {
        let script = format!(
            r#"source <("$0" completions bash)
            COMP_WORDS=({words}) COMP_CWORD=2
            function=$(complete -p "$COMP_WORDS" | grep -oP -- '-F \K\S+')
            $function "$COMP_WORDS" "${{COMP_WORDS[2]}}" "${{COMP_WORDS[1]}}"
            echo "${{COMPREPLY[@]}}""#
        );
        assert_eq!(
            run_on_host(Command::new("bash").args(["-c", &script]).arg(program)),
            completion
        );
        for shell in ["zsh", "fish"] {
            let script = run_on_host(Command::new(program).args(["completions", shell]));
            assert!(script.contains(completion.trim_matches(['-', '\n'])), "{script}");
        }
    }
}

fn commands_of(program: &Path) -> Vec<String> {
    let help = run_on_host(Command::new(program).arg("--help"));
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let names = listed.map_while(|line| line.split_whitespace().next()).filter(|&it| it != "help");
    let commands: Vec<_> = names.map(str::to_owned).collect();
    assert!(commands.len() > 3, "{help}");
    commands
}

#[test]
fn every_command_has_a_man_page() {
    for (program, name) in [(elfsplit_binary(), "elfsplit"), (partition_binary(), "partition")] {
        let folder = scratch_folder();
        let pages = folder.path().join("man1");
        run_on_host(Command::new(program).args(["man", "--out-dir"]).arg(&pages));
        let page = |name: &str| fs::read_to_string(pages.join(format!("{name}.1"))).or_fail();
        assert_eq!(page(name), run_on_host(Command::new(program).arg("man")));

        for command in commands_of(program) {
            let page = page(&format!("{name}-{command}")).replace("\\-", "-");
            assert!(
                page.contains(&format!("{name} {command}")) && page.contains(".SH OPTIONS"),
                "{page}"
            );
        }
    }
}

#[test]
fn the_reference_has_every_command() {
    let reference = include_str!("../../docs/reference.md");
    for (program, name) in [(elfsplit_binary(), "elfsplit"), (partition_binary(), "partition")] {
        for command in commands_of(program) {
            assert!(reference.contains(&format!("`{name} {command}`")), "{name} {command}");
        }
    }
}

/// The name by which a link leads to a heading.
fn anchor(heading: &str) -> String {
    let kept = heading.trim_start_matches(['#', ' ']).chars();
    let kept = kept.filter(|&it| it.is_alphanumeric() || " -_".contains(it));
    kept.collect::<String>().to_lowercase().replace(' ', "-")
}

#[test]
fn every_link_leads_to_a_page_and_a_heading() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let pages = fs::read_dir(root.join("docs")).or_fail().map(|entry| entry.or_fail().path());
    for page in pages.chain([root.join("README.md")]) {
        let text = fs::read_to_string(&page).or_fail();
        let links = text.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        for link in links.filter(|link| !link.contains("://")) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_heading = || {
                let text = fs::read_to_string(&target).or_fail();
                text.lines().any(|line| line.starts_with('#') && anchor(line) == heading)
            };
            assert!(target.exists() && (heading.is_empty() || has_heading()), "{page:?}: {link}");
        }
    }
}
