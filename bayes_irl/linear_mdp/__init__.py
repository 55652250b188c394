"""Screening in linear MDPs, whose states may be continuous."""
