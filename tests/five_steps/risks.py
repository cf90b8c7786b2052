from five_steps import Case

IRM = {"irm_lambda": 100.0, "irm_penalty_anneal_iters": 2}

CASES = {
    "groupdro": Case({"eta": 0.5}, "GroupDRO", {"groupdro_eta": 0.5}),
    "irm": Case({"weight": 100.0, "anneal": 0.4, "rescale": False}, "IRM", IRM),
}
