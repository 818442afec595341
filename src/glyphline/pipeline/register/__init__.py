"""An evaluated model into MLflow's registry."""
