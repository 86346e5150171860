# unit tests.
