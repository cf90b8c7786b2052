from dgbench.cli import flags, groups


def command(
    *,
    run: flags.Run,
    as_json: flags.Json = False,
    folders: groups.Folders,
) -> None:
    """Print a run's conditions, environment, curve and scores, and the command that repeats it.

    dgbench show RUN
    """
    from dgbench.cli.run_text import run_text
    from dgbench.plumbing.files import to_json
    from dgbench.tools.description import describe_run

    found = describe_run(run, folders.workspace())
    print(to_json(found).decode().rstrip() if as_json else run_text(found))
