"""Runs that are made from runs. Each stores whole weights of its own, so it outlives its parents."""
