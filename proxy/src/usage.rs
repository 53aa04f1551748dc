//! The error for which the command exits with 2.

/// A mistake in what was typed or configured.
#[derive(Debug)]
pub(crate) struct Usage(pub(crate) String);

impl std::fmt::Display for Usage {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Usage {}

impl From<clap::Error> for Usage {
    /// The cause and clap's tip, on one line.
    fn from(error: clap::Error) -> Self {
        let text = error.render().to_string();
        let lines = text
            .lines()
            .map(str::trim)
            .take_while(|line| !line.starts_with("Usage:") && !line.starts_with("For more"));
        let line = lines.filter(|line| !line.is_empty()).collect::<Vec<_>>().join(" ");
        Self(format!("{}; see --help", line.trim_start_matches("error: ").replace(" tip:", ";")))
    }
}
