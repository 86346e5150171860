# link tests.
