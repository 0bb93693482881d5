"""The three studies, and the jobs and the plan that they share."""
