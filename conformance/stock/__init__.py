"""Debian's DAPL test programs, used unmodified as judges."""
