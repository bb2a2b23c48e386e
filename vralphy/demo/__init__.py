"""An example project, and a scripted engine that builds it."""
