//! The man pages and completions that both commands give of themselves.

use std::fs;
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

#[test]
fn every_command_has_a_man_page() {
    for (program, name) in [(elfsplit_binary(), "elfsplit"), (partition_binary(), "partition")] {
        let folder = scratch_folder();
        let pages = folder.path().join("man1");
        run_on_host(Command::new(program).args(["man", "--out-dir"]).arg(&pages));
        let page = |name: &str| fs::read_to_string(pages.join(format!("{name}.1"))).or_fail();
        assert_eq!(page(name), run_on_host(Command::new(program).arg("man")));

        let help = run_on_host(Command::new(program).arg("--help"));
        let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1);
        let commands: Vec<_> = listed.map_while(|line| line.split_whitespace().next()).collect();
        assert!(commands.len() > 3, "{help}");
        for command in commands.into_iter().filter(|&command| command != "help") {
            let page = page(&format!("{name}-{command}")).replace("\\-", "-");
            assert!(
                page.contains(&format!("{name} {command}")) && page.contains(".SH OPTIONS"),
                "{page}"
            );
        }
    }
}
