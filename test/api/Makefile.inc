# api tests.
