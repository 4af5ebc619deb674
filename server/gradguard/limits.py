"""Every limit of the analysis. They count steps, so results do not depend on the machine.

Where the analysis stops at one, it records a gap (see `gaps.py`). That may lose a finding, and
must add none: `analysis/doubts.py` sees to that, and tests/analysis/test_limits.py tries each.
The limits on the size of a file are in `source/limits.py`.
"""

# Budgets of steps

# Statements and calls in one root. A training script with its model takes 3,000 to 50,000.
STEPS_PER_ROOT = 150_000
# Over a soft limit, loops make a single pass and calls are followed less deep, so that the rest
# of the root is still reached.
SOFT_STEPS_PER_ROOT = 60_000
# The soft limit of the code before the first backward.
SET_UP_STEPS = 20_000
# The soft limit for the second pass of a training loop whose first has passed the other one.
STEPS_FOR_ANOTHER_PASS = 20_000
# Loops and functions with a backward, in one root, at which the budget starts afresh.
RENEWED_BUDGETS = 8
SOFT_BACKWARDS_PER_ROOT = 200
CALL_DEPTH_OVER_SOFT_LIMIT = 12
# All roots of a file together.
STEPS_PER_FILE = 400_000
# Added to each of the budgets of steps above, for each line of the file.
STEPS_PER_LINE = 20
# A model with no caller is a shallow root: each call that its own code makes is followed for this
# many steps, and deeper calls are then unknown code. Once the root's steps are spent, for fewer.
SHALLOW_CALL_STEPS = 150
SHALLOW_ROOT_STEPS = 600
SHALLOW_LATE_CALL_STEPS = 15
# Code with no hazard is run for the hovers only while the file has taken fewer steps than this.
STEPS_FOR_NOTES = 5_000
# What it costs to make one optimizer's gradients unknown. A test of optimizers builds hundreds.
STEPS_TO_FORGET_GRADIENTS = 20
# How often the analysis asks whether it has been cancelled.
STEPS_BETWEEN_POLLS = 100
# Characters. A larger file that only defines things is not run from top to bottom.
SMALL_FILE = 8_000

# The files of a project, nearest to its top first, that are searched for a set-up.
SEARCHED_FILES = 20_000

# Calls

# Models nest about fifteen calls deep. A deeper call is unknown code.
CALL_DEPTH = 48
# So is a call inside more undecided branches than this.
OPEN_BRANCHES_AROUND_A_CALL = 7
# A function that took this many steps and touched no tensor is unknown code from then on.
IDLE_CALL = 200
# A call that took this many steps is not followed again, until the file shows a hazard.
REPEATED_CALL = 150
# After this many steps with no tensor touched and no layer built, loops make one pass and the
# functions of files that do not use torch are unknown code, until that changes.
IDLE_STRETCH = 1_500
# How many times one function may be on the stack: `forward` of nested blocks, a recursive detach.
RECURSION = 5
# During training, a call that does not train is followed for this many steps, and the calls that it
# makes after that are unknown code. For fewer in an idle stretch, and over the soft limit.
CALL_STEPS = 6_000
IDLE_CALL_STEPS = 2_000
LATE_CALL_STEPS = 300
# Once a function has taken this many steps, it calls itself no more, unless it is handed an object.
RECURSIVE_STEPS = 200
# Python frames that the interpreter itself may use.
PYTHON_STACK = 12_000

# The most statements in a `try` that is there to find out whether an attribute or a key exists.
PROBE_STATEMENTS = 3

# Loops

# Passes of a loop of unknown length. The third is made only if the second trained in a new place.
REPEATED_PASSES = 3
# Loops of unknown length inside each other that still make a second pass.
REPEATED_LOOP_DEPTH = 5
# A `for` loop that builds the optimizers which it steps makes no new pass after this many steps.
REPEATED_TRAINING = 5_000
# A counted loop is unrolled up to this many passes, while they cost no more than these steps.
UNROLLED_PASSES = 8
UNROLLED_STEPS = 400
# If its counter picks items or branches and it does not train, more; and a few at any cost.
UNROLLED_PASSES_WHEN_INDEXING = 32
UNROLLED_STEPS_WHEN_INDEXING = 4_000
ALWAYS_UNROLLED_PASSES_WHEN_INDEXING = 4
# For the gradient map, which names layers by number, a loop that builds or picks them is unrolled
# while it costs less than this. Each budget of a root grows by as much.
STEPS_FOR_NUMBERED_LAYERS = 30_000
# A loop over a string, or over the rows or pieces of a tensor, is unrolled up to this length.
UNROLLED_CHARACTERS = 16
UNROLLED_ROWS = 4
UNROLLED_PIECES = 16

# Values

# A longer collection or string, or a larger integer, is unknown.
COLLECTION_SIZE = 600
TEXT_SIZE = 2_000
INTEGER_SIZE = 1 << 64
# Nor is a constant computed with a larger exponent, shift or count, or a wider field in a format.
EXPONENT = 256
FORMAT_WIDTH_DIGITS = 3
# `[x] * n` has its exact length up to here.
LIST_REPEATS = 32
# A list with more entries that may be absent has an unknown length; one with more that are not
# constants may contain anything.
OPTIONAL_ENTRIES = 4
COMPARED_ENTRIES = 2
# Entries that an unknown index or key may choose among.
PICKED_ENTRIES = 8
# The values that one variable may hold on different paths; beyond that it is unknown.
ALTERNATIVES = 12
# The same for plain numbers and strings, which matter less.
PLAIN_ALTERNATIVES = 4
# Beyond this many tensors, one stands for the older results: it has their graph, not their memory.
MERGED_ALTERNATIVES = 6
# Levels of containers that are searched: for an operation's operands, for the tensors in an
# argument or a result, and for the objects that unknown code is handed.
OPERAND_DEPTH = 3
REACHABLE_DEPTH = 4
HANDED_OVER_DEPTH = 2
# Levels of tuples that are compared in a dictionary's key, and of containers in plain data.
KEY_DEPTH = 3
PLAIN_DATA_DEPTH = 2
# Parts of a name such as `model.blocks[0].weight`.
NAME_PARTS = 8

# Branch conditions

# Nodes and cached results of all branch conditions in one root.
GUARD_WORK = 300_000
SOFT_GUARD_WORK = 100_000
SOFT_GUARD_WORK_WHEN_SHALLOW = 10_000
SOFT_GUARD_WORK_IN_SET_UP = 30_000
# Past this much in one backward, a quick run takes all the deeper layers to run.
GUARD_WORK_OF_A_BACKWARD = 1_000
# This much of that work counts as one step of an idle call.
GUARD_WORK_PER_STEP = 16
# The work for one `and` of two conditions; past it, the larger one is lost.
GUARD_OPERATION = 400
GUARD_OPERATION_FOR_A_HAZARD = 20_000
GUARD_OPERATION_DIVISOR_OVER_SOFT_LIMIT = 8
# Nodes in the condition of one branch; past it, the branch relates to no other.
CONDITION_SIZE = 24
# The same for an early exit, whose condition stays in the guard of all the code after it.
EXIT_CONDITION_SIZE = 8
# In a quick run, a tensor whose `requires_grad` has a larger condition just requires grad.
ROUGH_CONDITION_SIZE = 6
# And a backward whose parameters get gradients under more conditions than this reaches all.
ROUGH_GRADIENT_CONDITIONS = 3
# A longer branch that ends in `return` is no mere guard, and may be the usual way.
EARLY_EXIT_STATEMENTS = 2
# Raising paths that are consulted when a hazard is checked.
RULED_OUT_PATHS = 60

# Sets of values for counters and options that are tried, to show that conditions hold together.
WITNESS_TRIES = 20_000
# All numbers up to here may be among those values; for several variables together, fewer.
WITNESS_NUMBERS = 2_000
WITNESS_NUMBERS_OF_SEVERAL = 8
# A number that is computed from more values than this counts as an input of its own.
FORMULA_SIZE = 30

# Backwards and gradients

# Accumulation adds any number of backwards to a gradient. The first two and the latest are kept.
BACKWARDS_PER_GRADIENT = 6
# More possible histories of a gradient are summarised; with twice as many, most are unknown.
GRADIENT_HISTORIES = 8
# The latest backwards that are consulted: by the rules about gradients, to tell whether a graph
# is from an earlier iteration, to guess what an optimizer holds, and when it unscales.
RECENT_BACKWARDS = 16
EARLIER_RUNS_OF_A_BACKWARD = 8
RECENT_BACKWARDS_FOR_OWNERSHIP = 3
RECENT_BACKWARDS_FOR_UNSCALING = 4
# With more inputs, the results of `autograd.grad(create_graph=True)` share one graph.
SEPARATE_GRADIENT_GRAPHS = 3
# Failures with one cause that are compared for the clearest story. This decides no finding.
COMPARED_FAILURES = 12
# How far back the expressions are searched for what has read a generator of parameters.
EVALUATIONS_SINCE_A_GENERATOR = 5_000
# Levels of plain containers, or operations behind a cast, that are searched for a parameter.
HIDING_DEPTH = 3

# Fixes. Past these the finding stands, and the fix is not offered.

FIX_CLONES = 8
FIX_DETACHES = 6
FIX_STATEMENTS = 12
# Levels of lists, and of attributes, that are searched for the tensor to detach.
FIX_LIST_DEPTH = 2
FIX_ATTRIBUTE_DEPTH = 3
# Operations between a running sum and the loss, as in `(total / n).backward()`.
FIX_NODES_BELOW_A_SUM = 3


class BudgetSpent(Exception):
    """Ends the current root. The message says which budget."""


class Cancelled(Exception):
    """Unwinds an analysis whose result nobody wants any more."""


STEPS_IN_A_RUNNING_SUM = 3  # the operations that may weight the old total before it is added to
