"""Runs programs against a DAT set-up and judges what they print."""
