"""Steady requests to a Serve application, from a thread of a test's Ray job."""


def start_asking(job):
    """Asks the job's `handle`, and fills its `answers`, `failures` and `ready` replica counts."""
    job.run("""
        import threading

        def keep_asking():
            while not enough.wait(0.1):
                try:
                    answers.append(handle.remote().result(timeout_s=60))
                    (deployment,) = serve.status().applications["shop"].deployments.values()
                    states = deployment.replica_states
                    # A replica that waits for its successor still takes requests.
                    ready.append(states.get("RUNNING", 0) + states.get("PENDING_MIGRATION", 0))
                except Exception as error:
                    failures.append(repr(error))

        answers, ready, failures, enough = [], [], [], threading.Event()
        asking = threading.Thread(target=keep_asking)
        asking.start()
    """)


def stop_asking(job):
    """Shuts Serve down too. Returns the requests that failed."""
    return job.run("enough.set(); asking.join(); serve.shutdown(); result = failures")
