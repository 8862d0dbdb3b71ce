"""`.dockerignore` rules and the files that they leave out. The test cluster holds buildah to the same table."""

FILES = ("a.md", "b.py", "ab.py", "docs/a.md", "docs/keep.md", "docs/deep/c.md", "src/docs/d.py", "src/b.py")

DOCKERIGNORE_CASES = [
    ("*.md", "a.md"),
    ("**/*.md", "a.md docs/a.md docs/keep.md docs/deep/c.md"),
    ("docs", "docs/a.md docs/keep.md docs/deep/c.md"),
    ("/src/\n./a.md", "a.md src/docs/d.py src/b.py"),
    ("*/b.py", "src/b.py"),
    ("?.py", "b.py"),
    ("[a-b].*", "a.md b.py"),
    ("[^a]*.py", "b.py"),
    ("src/**", "src/docs/d.py src/b.py"),
    ("docs/**/c.md\n**/docs/d.py", "docs/deep/c.md src/docs/d.py"),
    ("docs\n!docs/keep.md", "docs/a.md docs/deep/c.md"),
    ("!docs/keep.md\ndocs", "docs/a.md docs/keep.md docs/deep/c.md"),
    ("*\n!src\nsrc/docs", "a.md b.py ab.py docs/a.md docs/keep.md docs/deep/c.md src/docs/d.py"),
    ("# a.md\n\n  b.py  ", "b.py"),
]
