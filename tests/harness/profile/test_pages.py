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


@pytest.mark.parametrize(
    ("capability", "ncu", "suffix"),
    [((8, 9), "2025.3.1", "_v2"), ((8, 9), "2024.1.1", ""), ((9, 0), "2025.3.1", "")],
)
def test_the_tensor_counter_has_the_name_that_this_ncu_gives_it_on_this_card(
    capability, ncu, suffix
):
    (name,) = (name for name in counter_names(capability, ncu) if "tensor" in name)
    assert name.startswith(f"smsp__pipe_tensor_cycles_active{suffix}.")
    assert metrics_from({name: 61.0}).tensor_percent == 61


def test_a_card_with_no_dram_of_its_own_is_asked_for_no_counter_of_it():
    fewer = set(counter_names((12, 0))) - set(counter_names((12, 1)))
    assert {name.partition(".")[0] for name in fewer} == {"dram__bytes", "dram__throughput"}
