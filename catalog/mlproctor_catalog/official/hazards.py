"""What can go wrong with an official task, and what stops one from being run.

These come from copies of the competitions' descriptions, saved boards, users' reports and a model's general
knowledge. None was confirmed with the platform, and a task may have hazards that are not listed.
"""

from enum import StrEnum


class Blocker(StrEnum):
    NOT_PREPARED = "not_prepared"
    NO_FINAL_BOARD = "no_final_board"
    PLATFORM_INTERFACE = "platform_interface"


BLOCKER_MEANINGS = {
    Blocker.NOT_PREPARED: "its data, brief and frozen board have not been made into a task folder",
    Blocker.NO_FINAL_BOARD: "a rolling competition with no final private board",
    Blocker.PLATFORM_INTERFACE: "scored through an interface of its own, which a plain inference script cannot use",
}


class Hazard(StrEnum):
    NO_FINAL_BOARD = "no_final_board"
    LATE_SCORES_IN_DOUBT = "late_scores_in_doubt"
    IDENTICAL_BOARDS = "identical_boards"
    PROBABLY_IDENTICAL_BOARDS = "probably_identical_boards"
    KIND_UNCONFIRMED = "kind_unconfirmed"
    PLATFORM_INTERFACE = "platform_interface"
    NESTED_ZIP = "nested_zip"
    NESTED_7Z = "nested_7z"
    SHIPS_TEST_LABELS = "ships_test_labels"
    PUBLIC_TEST_LABELS = "public_test_labels"
    KNOWN_LEAK = "known_leak"
    TRAIN_ONLY_COLUMNS = "train_only_columns"
    METRIC_IN_DOUBT = "metric_in_doubt"
    IRREGULAR_SUBMISSION = "irregular_submission"
    DATA_NAMES_SOURCE = "data_names_source"
    LARGE_DOWNLOAD = "large_download"
    ENCRYPTED_ARCHIVE = "encrypted_archive"
    CROWDED_BOARD = "crowded_board"
    CPU_ONLY = "cpu_only"


HAZARD_MEANINGS = {
    Hazard.NO_FINAL_BOARD: BLOCKER_MEANINGS[Blocker.NO_FINAL_BOARD],
    Hazard.LATE_SCORES_IN_DOUBT: "the test data changed, so a late score may not compare with the board",
    Hazard.IDENTICAL_BOARDS: "saved copies of the public and private boards are the same",
    Hazard.PROBABLY_IDENTICAL_BOARDS: "the public and private boards are thought to be the same",
    Hazard.KIND_UNCONFIRMED: "thought to be a code competition, but no copy of its description says so",
    Hazard.PLATFORM_INTERFACE: BLOCKER_MEANINGS[Blocker.PLATFORM_INTERFACE],
    Hazard.NESTED_ZIP: "the download holds further zip archives",
    Hazard.NESTED_7Z: "the download holds 7z archives",
    Hazard.SHIPS_TEST_LABELS: "the download may hold test labels; the deny list keeps the known files from agents",
    Hazard.PUBLIC_TEST_LABELS: "the test labels can be found in public, so a model or an entrant may have seen them",
    Hazard.KNOWN_LEAK: "the data leaks its labels in a way that the task did not intend",
    Hazard.TRAIN_ONLY_COLUMNS: "some training columns are absent from the test set and may give the target away",
    Hazard.METRIC_IN_DOUBT: "the metric's exact definition is in doubt, or differs from ours of the same name",
    Hazard.IRREGULAR_SUBMISSION: "a submission does not have exactly one row for each id of the sample",
    Hazard.DATA_NAMES_SOURCE: "file names, column names or contents point to the source",
    Hazard.LARGE_DOWNLOAD: "the download is about 20 GB or more",
    Hazard.ENCRYPTED_ARCHIVE: "part of the download may need a password, and must then be unpacked by hand",
    Hazard.CROWDED_BOARD: "the median team is very close to the best, so a small change moves a rank far",
    Hazard.CPU_ONLY: "the platform runs the submitted code without a GPU",
}
