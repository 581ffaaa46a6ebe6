"""From a competition's archive and leaderboard to an official task folder."""
