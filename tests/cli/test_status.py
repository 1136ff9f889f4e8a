from tests.harness.samples import write_corpus


def test_status_reports_too_little_training(deployment, tmp_path):
    deployment.update_config(classifier={"starter": False})
    deployment.train_corpus(write_corpus(tmp_path / "mail", 3, 100))
    assert "needs at least 10 ham" in deployment.run_command("status").out
