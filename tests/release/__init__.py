"""The promise that programs written against the last release, named in COMMIT, keep working."""
