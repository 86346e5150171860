#!/bin/sh
# Generates the configure script. A release tarball already has one.
set -eu
cd "$(dirname "$0")"
autoreconf --install
