from glyphline.cli.shell import stage


@stage
def send() -> None:
    """Send MLflow what a training could not log while the store was away."""
    from glyphline.tracking.unsent import send_all

    lines = [f"Sent the rest of MLflow run {run_id}." for run_id in send_all()]
    print("\n".join(lines) or "Nothing is waiting to be sent from this folder.")
