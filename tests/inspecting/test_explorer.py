import json
import re
import runpy
import shutil

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

import symdl
import symdl.tensor as T
from symdl import sparse
from symdl.ifelse import ifelse
from symdl.inspecting.modes.profiling import ProfileStats
from symdl.inspecting.pictures import diagram, explorer
from symdl.rewrite import add_rule
from symdl.rewrite.engine import RULES
from tests.support.drawings import HOSTILE, chain, shown


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium")):
        pytest.skip("there is no chromium on PATH")
    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=program, args=["--disable-gpu", "--disable-quic"])
        yield launched
        launched.close()


@pytest.fixture
def explore(browser, tmp_path):
    """Opens a function's page, which must ask for nothing else and complain of nothing."""
    page, path, events = browser.new_page(viewport={"width": 1500, "height": 900}), tmp_path / "report.html", []
    page.set_default_timeout(20_000)
    page.on("request", lambda request: request.url == path.as_uri() or events.append(request.url))
    for kind in "console", "pageerror", "dialog":
        page.on(kind, events.append)

    def opened(function, *arguments):
        symdl.explain(function, path, *arguments)
        page.goto(path.as_uri())
        return page

    yield opened
    page.close()
    assert events == []


@pytest.fixture
def data_of(tmp_path):
    def read(function, *arguments):
        symdl.explain(function, tmp_path / "report.html", *arguments)
        text = (tmp_path / "report.html").read_text(encoding="utf-8")
        return json.loads(re.search(r'id="data">(.*?)</script>', text)[1])

    return read


def layer(**options):
    x, weights = T.fmatrix("x"), symdl.shared(np.ones((30, 40), "float32"), "W")
    hidden = T.tanh(T.dot(x, weights))
    cost = T.log(1 + T.exp(hidden)).sum()
    return symdl.function([x], cost, name="layer", **options), np.ones((20, 30), "float32")


def box(page, graph, text):
    return page.locator(f"#{graph} .node", has_text=text)


def encloses(outer, inner):
    a, b = outer.bounding_box(), inner.bounding_box()
    return all(a[at] <= b[at] and b[at] + b[span] <= a[at] + a[span] for at, span in [("x", "width"), ("y", "height")])


@pytest.mark.slow
def test_a_kernel_shows_its_code_lines_buffers_and_time(explore):
    f, x = layer(profile=ProfileStats(atexit_print=False))
    for _ in range(3):
        f(x)
    page = explore(f)
    expect(box(page, "written", "exp(")).to_have_count(1)
    expect(box(page, "optimized", "exp(")).to_have_count(0)
    frame = page.locator(".kernel.timed").first
    frame.locator("text").click()
    assert encloses(frame, box(page, "optimized", "x @ W"))
    panel = page.locator("#selection")
    for text in "each of 3 runs", "GFLOP/s", "test_explorer.py:", "hidden = T.tanh(T.dot(x, weights))":
        expect(panel).to_contain_text(text)
    expect(panel.locator("tr", has_text="shared").locator("td")).to_have_text(
        ["reads", "W", "shared", "float32[30, 40]", "4.8 kB"]
    )
    expect(panel.locator("pre")).to_contain_text("void kernel")
    assert panel.locator("pre").text_content() in f.source()
    panel.get_by_role("button", name="CUDA").click()
    expect(panel.locator("pre .k").first).to_be_visible()
    expect(panel.locator("pre").first).to_contain_text("__global__")
    expect(page.locator("#written .related").first).to_contain_text("x @ W")


@pytest.mark.slow
def test_rewrites_and_lines_lead_to_their_boxes(explore):
    f, x = layer()
    page = explore(f, x)
    expect(box(page, "written", "x @ W")).to_contain_text("float32[20, 40]")
    page.get_by_role("button", name="Rewrites").click()
    card = page.locator(".rule", has_text="log_of_one_plus")
    expect(card).to_contain_text("1 + x rounds to 1 for tiny x.")
    expect(card.locator(".before")).to_have_text("log(1.0 + exp(tanh(x @ W)))")
    expect(card.locator(".after")).to_have_text("log1p(exp(tanh(x @ W)))")
    expect(page.locator(".firing")).to_have_count(len(f.computation.optimized.firings))
    card.locator(".firing").click()
    expect(page.locator("#optimized .related", has_text="softplus")).to_have_count(1)
    page.get_by_role("button", name="Your code").click()
    page.locator("#source button", has_text="T.dot").click()
    expect(page.locator("#written .related")).to_have_text([re.compile("x @ W"), re.compile("tanh")])


@pytest.mark.slow
def test_pan_and_zoom(explore):
    page = explore(*layer())
    target, other = box(page, "optimized", "x @ W"), box(page, "written", "x @ W")

    def places():
        page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
        return target.bounding_box(), other.bounding_box()

    start, untouched = places()
    page.mouse.move(start["x"] + 5, start["y"] + 5)
    page.mouse.down()
    page.mouse.move(start["x"] + 45, start["y"] + 35)
    page.mouse.up()
    moved = places()[0]
    assert (moved["x"] - start["x"], moved["y"] - start["y"]) == pytest.approx((40, 30), abs=1)
    expect(page.locator(".picked")).to_have_count(0)
    page.mouse.wheel(0, -300)
    page.wait_for_function("viewers.optimized.scale > 1.5")
    zoomed = places()[0]
    assert zoomed["width"] > 1.5 * start["width"]
    assert zoomed["x"] == pytest.approx(moved["x"], abs=8)  # it stays under the pointer
    page.locator("#optimized .fit").click()
    assert places() == (pytest.approx(start, abs=1), untouched)


@pytest.mark.slow
def test_search_in_two_thousand_boxes(explore):
    x, y = chain(2000)
    y = T.sin(y)
    y.name = "needle"
    page = explore(symdl.function([x], y * x, mode=symdl.Mode(optimizer="None")))
    needle = box(page, "written", "needle =")
    expect(needle).to_be_hidden()
    assert page.locator("#written .node:visible").count() < 50
    page.keyboard.press("/")
    page.keyboard.type("NEEDLE =")
    expect(page.locator("#matches")).to_have_text("2 found")
    expect(needle).to_be_in_viewport()
    page.keyboard.press("Enter")
    expect(page.locator("#selection h3")).to_have_text("needle = sin(t2000)")
    page.locator("#selection button", has_text="return").click()
    assert page.locator("#written .links").get_attribute("d")  # the edge from x, which was too long to draw


@pytest.mark.slow
def test_loops_are_frames_around_kernels(explore):
    xs, weights = T.fmatrix("xs"), symdl.shared(np.ones((8, 8), "float32"), "W")
    states, _ = symdl.scan(lambda x, h: T.tanh(x + T.dot(h, weights)), xs, xs[0])
    page = explore(symdl.function([xs], states))
    loop, product = page.locator("#optimized .loop"), box(page, "optimized", "@ W")
    frames = [frame for frame in page.locator(".kernel").all() if encloses(frame, product)]
    assert len(frames) == 1
    assert encloses(loop, frames[0])
    loop.locator("text").first.click()
    expect(page.locator("#selection h3")).to_contain_text("for xs_t in xs")


@pytest.mark.slow
def test_users_text_stays_text(explore, tmp_path):
    attack = "</script><img src=x onerror=alert(1)><b>&amp;\"'*/<!--<script>"
    script = tmp_path / "<b>model&amp;.py"
    script.write_text(f"y = T.arctan(T.tan(sum(xs)))  # {attack} 日本語\n", encoding="utf-8")
    xs = [T.dvector(name) for name in HOSTILE]
    y = runpy.run_path(str(script), {"T": T, "xs": xs})["y"]

    def undone(x):
        return T.arctan(T.tan(x)), x

    undone.__doc__ = attack + "\0\ud800"
    rules = list(RULES)
    try:
        add_rule(undone, group="<i>")
        page = explore(symdl.function(xs, y, name="</title><b>\0\ud800"))
    finally:
        RULES[:] = rules
    assert page.title().startswith("'</title><b>\\x00\\ud800")
    assert set(map(shown, HOSTILE)) <= set(page.locator("#written .node text").all_text_contents())
    assert repr(undone.__doc__) in page.locator(".rule", has_text="undone").text_content()
    assert script.read_text(encoding="utf-8").strip() in page.locator("#source").text_content()
    page.locator("#kernels button").first.click()
    expect(page.locator("#selection pre")).to_contain_text("void kernel")
    for text in attack, script.name, *map(shown, HOSTILE):
        assert text in page.locator("#selection").text_content()
    assert [page.locator(tag).count() for tag in ("script", "img", "b", "i")] == [2, 0, 0, 0]
    assert str(tmp_path) not in page.content()


def test_it_runs_nothing_and_shows_no_time_until_profiled(data_of):
    count = symdl.shared(0.0, "count")
    data = data_of(symdl.function([], [], updates={count: count + 1}))
    assert count.get_value() == 0
    assert {kernel["language"] for kernel in data["kernels"]} == {"C", "CUDA"}
    assert not any(kernel.get("figures") for kernel in data["kernels"])


def test_moved_products_and_gradients_are_marked(data_of, tmp_path):
    xs, weights = T.ftensor3("xs"), symdl.shared(np.ones((32, 32), "float32"), "W")
    states, _ = symdl.scan(lambda x, h: T.tanh(T.dot(x, weights) + h), xs, xs[0])
    data = data_of(symdl.function([xs], T.grad(states.sum(), weights)), np.ones((9, 32, 32), "float32"))
    products = [x for key, x in data["boxes"].items() if key.startswith("optimized") and "@" in x["text"]]
    assert [x["gradient"] for x in products if ".T @" in x["text"]] == [True]
    assert not products[0]["gradient"]
    assert "moved out of the loop" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_a_function_for_a_gpu_is_framed_by_its_cuda_kernels(data_of, tmp_path):
    x = T.fvector("x")
    f = symdl.function([x], symdl.scan(T.sin, outputs_info=x, n_steps=9)[0], device="cuda")
    data = data_of(f, np.ones(5, "float32"))
    assert {kernel["language"] for kernel in data["kernels"] if kernel.get("groups")} == {"CUDA"}
    assert "one launch for all iterations" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_a_large_common_part_of_a_rewrite_gets_a_letter(data_of):
    a, y = T.dvector("a"), chain(9)[1]
    data = data_of(symdl.function(symdl.gof.graph.inputs([a, y]), T.log(1 + T.sin(a * y))))
    ((firing,),) = [rule["firings"] for rule in data["rules"] if rule["name"] == "log_of_one_plus"]
    assert (firing["before"], firing["after"]) == ("log(1.0 + b)", "log1p(b)")
    assert firing["where"][0].startswith("b = sin(a * ")


@pytest.mark.slow
def test_every_kind_of_function_has_a_page(explore):
    x, matrix = T.dvector("x"), sparse.csr_matrix("A")
    cases = {
        "sort": symdl.function([x], T.sort(x)),
        "else:": symdl.function([x], ifelse(x.sum() > 0, T.exp(x), T.sin(x)), mode="DebugMode"),
        "interpreted": symdl.function([x], T.exp(x), mode="FAST_COMPILE"),
        "return x": symdl.function([x], x),
        "'A'|A_data": symdl.function([matrix, x], sparse.dot(matrix, x)),
        "no kernels": symdl.function([], []),
    }
    for text, function in cases.items():
        page = explore(function)
        expect(page.locator("body > :not(script)", has_text=re.compile(text)).first).to_be_visible()
        page.evaluate("[...Object.keys(boxes), ...kernelOfGroup.keys()].forEach(pick); own.forEach(pickKernel)")


def test_refusals(tmp_path, monkeypatch):
    f, x = layer()
    path = tmp_path / "report.html"
    with pytest.raises(TypeError, match="returns, not a Variable"):
        symdl.explain(T.dvector(), path)
    with pytest.raises(TypeError, match="as a path"):
        symdl.explain(f, x)
    with pytest.raises(TypeError, match="takes 1 arguments"):
        symdl.explain(f, path, x, x)
    monkeypatch.setattr(diagram, "MOST_STATEMENTS", 3)
    with pytest.raises(ValueError, match=r"at most 3 statements(.|\n)*test_explorer.py"):
        symdl.explain(f, path)
    monkeypatch.setattr(explorer, "_MOST_NODES", 3)
    with pytest.raises(ValueError, match="at most 3 variables"):
        symdl.explain(f, path)
    assert not path.exists()


@pytest.mark.slow
def test_branches_python_calls_and_buffers_are_drawn_truthfully(explore):
    x = T.dvector("a_long_name_that_would_crowd_the_table")
    page = explore(symdl.function([x], ifelse(x[0] > 0, T.exp(x), T.sort(x)), mode="FAST_COMPILE"))
    heights = [box(page, "optimized", text).last.bounding_box()["y"] for text in ("if ", "exp(", "else:", "sort(")]
    assert heights == sorted(set(heights))
    expect(page.locator("#facts")).to_contain_text(re.compile("1 Python call.*none of these kernels"))
    page.locator("#kernels .row", has_text="Python").click()
    expect(page.locator("#selection .switch")).to_have_count(0)
    lines = "cell => { const all = new Range(); all.selectNodeContents(cell); return all.getClientRects().length }"
    assert page.locator("#selection td").first.evaluate(lines) == 1


def test_a_rewrite_spells_out_what_it_uses_twice(data_of):
    x = T.dmatrix("x")
    rules = data_of(symdl.function([x], T.nnet.softmax(x)))["rules"]
    ((firing,),) = [rule["firings"] for rule in rules if rule["name"] == "softmax_family"]
    assert "..." not in str(firing) and firing["where"][0].startswith("a = exp(x - ")


def test_a_rewrite_shows_an_operation_that_did_nothing(data_of):
    x = T.dvector("x")
    firings = [y for rule in data_of(symdl.function([x], T.exp(x.copy())))["rules"] for y in rule["firings"]]
    assert [(y["before"], y["after"]) for y in firings] == [("identity(x)", "x")]
