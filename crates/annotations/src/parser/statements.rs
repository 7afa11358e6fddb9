//! What stands in `pre`, `post` and iterators.

use super::Parser;
use crate::Result;
use crate::syntax::Statement;

const VERBS: [&str; 7] = ["check", "copy", "transfer", "lend", "share", "revoke", "drop"];

impl Parser<'_> {
    pub(super) fn statement(&mut self) -> Result<Statement> {
        self.nested(|parser| {
            if parser.peek(0).text == "{" {
                return parser.block().map(Statement::Block);
            }
            let (source, name) = (parser.source(), parser.name()?);
            Ok(match name.as_str() {
                "if" => {
                    let (condition, then) = (parser.one_value()?, parser.statement()?);
                    let otherwise = parser.take_else().then(|| parser.statement()).transpose()?;
                    Statement::If(condition, then.into(), otherwise.map(Box::new))
                }
                "for" => {
                    parser.expect("(")?;
                    let counter = parser.name()?;
                    parser.expect("in")?;
                    let first = parser.expression()?;
                    parser.expect("..")?;
                    let end = parser.expression()?;
                    parser.expect(")")?;
                    Statement::For(counter, first, end, parser.statement()?.into())
                }
                "let" => {
                    let name = parser.name()?;
                    parser.expect("=")?;
                    Statement::Let(name, parser.expression()?)
                }
                verb if VERBS.contains(&verb) => {
                    Statement::Verb(name, parser.list(Self::statement)?)
                }
                _ => Statement::Use(source, name, parser.list(Self::expression)?),
            })
        })
    }

    /// In a block a `;` stands before it, as in C.
    fn take_else(&mut self) -> bool {
        self.next += usize::from(self.peek(0).text == ";" && self.peek(1).text == "else");
        self.take("else")
    }

    pub(super) fn block(&mut self) -> Result<Vec<Statement>> {
        self.expect("{")?;
        let mut statements = Vec::new();
        while !self.take("}") {
            statements.push(self.statement()?);
            if self.tokens[self.next - 1].text != "}" && self.peek(0).text != "}" {
                self.expect(";")?;
            }
        }
        Ok(statements)
    }
}
