from dgbench.cli import flags


def command(
    gpu: flags.Gpu = None,
    device: flags.Device = "auto",
    precision: flags.Precision = "auto",
    data: flags.Data = None,
    results: flags.Results = None,
) -> None:
    """Compare six methods on synthetic images, offline.

        dgbench demo

    It takes about two minutes on a CPU.
    """
    from dgbench import Runtime, Workspace
    from dgbench.tabulation.render.tables import render
    from dgbench.tools.demo import demo

    print(render(demo(Workspace(data, results), Runtime(device, gpu, precision)), "markdown"))
