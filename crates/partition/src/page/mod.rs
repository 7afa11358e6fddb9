//! The frontier as one HTML page that needs no other file.

use serde_json::json;

use crate::nanoseconds::to_nanoseconds;
use crate::{Point, Problem};

impl Problem<'_> {
    /// The page for this problem's [`frontier`](Problem::frontier).
    pub fn page(&self, points: &[Point]) -> String {
        let functions = self.profile.functions.iter().zip(0..);
        let data = json!({
            "module": self.profile.module,
            "totalSize": self.total_size,
            "totalCost": to_nanoseconds(self.total_cost),
            "functions": functions.map(|(function, number)| json!([function.name, function.size, self.reason(number)])).collect::<Vec<_>>(),
            "edges": self.edges.iter().map(|edge| json!([edge.ends[0], edge.ends[1], to_nanoseconds(edge.cost)])).collect::<Vec<_>>(),
            "points": points,
        });
        // Without a `<`, no name can end the element that holds the data.
        let data = data.to_string().replace('<', "\\u003c");
        include_str!("page.html").replacen("/* script */", include_str!("page.js"), 1).replacen(
            "/* data */",
            &data,
            1,
        )
    }
}
