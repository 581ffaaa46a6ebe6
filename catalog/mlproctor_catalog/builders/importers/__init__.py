"""Turn a task of MLAgentBench, MLGym, AIRS-Bench or MLE-bench, in the user's own checkout, into one of ours."""
