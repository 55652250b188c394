"""`screen`: joins the frequentist and Bayesian sides into verdicts, checks and a `Result`."""
