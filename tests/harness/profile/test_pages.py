import pytest

from cuda_cookbook.core.errors import CookbookError
from cuda_cookbook.harness.profile.pages import parse_raw_page, parse_source_page
from cuda_cookbook.results.metrics import counter_names, metrics_from, show_metric


def test_launches_are_given_to_the_call_that_made_them(recorded):
    launches = parse_raw_page(recorded("attention-h200.csv"))
    assert launches[0].label is None
    naive = [
        launch.kernel.partition("(")[0] for launch in launches if launch.label == "cookbook-call-0"
    ]
    assert [name.rpartition("::")[2] for name in naive] == [
        "store_scores",
        "softmax_rows",
        "weigh_values",
    ]


def test_the_profiler_gave_every_counter_that_we_ask_for(recorded):
    launch = parse_raw_page(recorded("attention-h200.csv"))[1]
    assert set(counter_names((9, 0))) <= set(launch.counters)


def test_separators_and_units_are_read(recorded):
    metrics = metrics_from(parse_raw_page(recorded("attention-h200.csv"))[1].counters)
    assert metrics.duration_us == pytest.approx(2410, abs=5)
    assert metrics.blocks == 262_144


def test_scaled_units_and_ncus_own_messages_are_read():
    page = (
        "==WARNING== Note: Running with unmodified GPU clocks.\r\n"
        '"dram__bytes.sum","Kernel Name","gpu__time_duration.sum"\r\n'
        '"Mbyte","","msecond"\r\n'
        '"1,024.50","k(int, float)","1.25"\r\n'
    )
    metrics = metrics_from(parse_raw_page(page)[0].counters)
    assert (metrics.dram_bytes, metrics.duration_us) == (1_024_500_000, 1250)


@pytest.mark.parametrize("cell", ["", "n/a", "nan"])
def test_a_missing_metric_is_missing_and_not_zero(cell):
    page = f'"Kernel Name","lts__t_sector_hit_rate.pct"\n"","%"\n"k","{cell}"\n'
    metrics = metrics_from(parse_raw_page(page)[0].counters)
    assert show_metric(metrics, "l2_hit_percent") == show_metric(metrics, "stalls") == "missing"


def test_a_page_that_is_cut_short_is_refused(recorded):
    with pytest.raises(CookbookError, match="cut short"):
        parse_raw_page(recorded("attention-h200.csv")[:-200])


def test_the_lines_that_stall_most_come_with_their_sass(recorded):
    first, second, *_ = parse_source_page(recorded("transpose-source-h100.csv"))
    assert (first.file, first.line, first.percent_of_stalls) == ("tiled.cu", 35, 40.1)
    assert first.sass[0].startswith("STG.E")
    assert second.source.startswith("tile(y, x) = ")


def test_a_kernel_without_line_information_has_no_lines():
    assert parse_source_page("==WARNING== No source correlation is available.\n") == ()
