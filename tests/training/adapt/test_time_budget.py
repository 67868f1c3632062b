from fgbr_cli.training.adapt.time_budget import TimeBudget


def test_a_later_run_repeats_what_was_done_and_adds_nothing_after_the_deadline(tmp_path):
    first, items = TimeBudget(tmp_path, elapsed_seconds=100), []
    for item in first.iterate_until("phase", 50, range(9), lambda: len(items) == 3):
        items.append(item)
    assert first.set_default("training", 7) == 7

    second = TimeBudget(tmp_path)
    assert second.elapsed_seconds >= 100
    assert list(second.iterate_until("phase", 50, range(9), lambda: False)) == items == [0, 1, 2]
    assert second.set_default("training", 1) == 7
