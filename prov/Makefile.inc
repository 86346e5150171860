# The plugin.
