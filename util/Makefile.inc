# Tools and examples.
