"""Results as HTML, Markdown, JUnit XML and tables."""
