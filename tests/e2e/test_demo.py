def test_demo_shows_each_step_whatever_the_users_settings(app):
    app.enqueue()
    output = app.cli("demo").stdout
    assert "| Subject: [P1] checkout is down" in output
    assert "kill -9" in output and "1 found" in output
    assert output.endswith("none lost, none twice.\n")
    assert (app.receipt().state, app.provider.requests) == ("pending", 0)
