"""PyTorch on the GPU: cuBLAS, and whole steps as CUDA graphs with fused Adam, also compiled."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from benchmarks import tasks
from benchmarks.libraries import Form, Forms, call_form, torch_modules, training_form
from benchmarks.libraries.with_torch import as_tensor, layouts, take

DEVICE = "cuda"
Step = Callable[[], None]


def forms(job: tasks.OnGpu) -> Forms:
    task = job.task
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = (
        job.precision == "tf32"
    )
    torch.backends.cudnn.benchmark = True
    if isinstance(task, tasks.Matmul):
        return {"cuBLAS": partial(_matmul, task)}
    choices = layouts(task.network)
    found = {f"graph, {name}": partial(_train, task, layout) for name, layout in choices.items()}
    if task.compilable:
        torch.compiler.reset()  # or it gives up after a few networks
        *_, usual = choices.values()
        found["compiled graph"] = partial(_train, task, usual, "default")
        found["reduce-overhead"] = partial(_train, task, usual, "reduce-overhead")
    return found


def _matmul(task: tasks.Matmul) -> Form:
    a, b = (torch.from_numpy(operand).to(DEVICE) for operand in task.operands())

    def multiply() -> Tensor:
        product = torch.mm(a, b)
        product[0, 0].item()  # waits for it
        return product

    return call_form(multiply, lambda product: product.cpu().numpy())


def recorded(step: Step) -> Step:
    """The step as a CUDA graph. Warming up for that runs it three times."""
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            step()
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    return graph.replay


def _train(task: tasks.Train, layout: torch.memory_format, mode: str | None = None) -> Form:
    model = torch_modules.model(task.network).to(DEVICE, memory_format=layout)
    start = {name: values.clone() for name, values in model.state_dict().items()}
    loss = torch_modules.loss(task.loss)
    optimizer = torch.optim.Adam(
        model.parameters(), **task.optimizer.options, fused=True, capturable=DEVICE == "cuda"
    )
    x, y = (as_tensor(array, layout).to(DEVICE) for array in task.data())
    order = torch.arange(task.rows, device=DEVICE)
    number = torch.zeros(1, dtype=torch.int64, device=DEVICE)  # of the step, so a graph can count
    total = torch.zeros((), device=DEVICE)

    def measure(inputs: Tensor, targets: Tensor) -> Tensor:
        return loss(model(inputs), targets)

    if mode:
        measure = torch.compile(measure, mode=mode, dynamic=False, fullgraph=True)

    def step() -> None:
        rows = order.view(task.steps, task.batch).index_select(0, number)[0]
        optimizer.zero_grad()
        value = measure(take(x, rows), take(y, rows))
        value.backward()
        optimizer.step()
        total.add_(value.detach())
        number.add_(1)

    run = step if mode == "reduce-overhead" else recorded(step)
    model.load_state_dict(start)
    for state in optimizer.state.values():
        for values in state.values():
            values.zero_()

    def epoch(shuffle: bool) -> float:
        order.copy_((torch.randperm if shuffle else torch.arange)(task.rows, device=DEVICE))
        number.zero_()
        total.zero_()
        for _ in range(task.steps):
            run()
        return total.item() / task.steps

    # A graph holds only addresses, so the form keeps `step` and its tensors alive.
    return training_form(task, lambda shuffle, keep=step: epoch(shuffle))
