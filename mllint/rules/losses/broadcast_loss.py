"""A column compared with a vector."""

from __future__ import annotations

from collections.abc import Iterator

from mllint.diagnostic import Diagnostic, Severity
from mllint.edits import Fix, Place, Replace, Safety
from mllint.facts import Facts
from mllint.facts.pytorch.losses import REGRESSION, losses
from mllint.facts.pytorch.shapes import shape
from mllint.rule import Rule
from mllint.rules._setups import IMPORTS


class BroadcastLoss(Rule):
    """Shapes (N, 1) and (N,) broadcast to (N, N): each prediction is compared with every target, and the model learns
    only their mean."""

    id = "broadcast-loss"
    severity = Severity.ERROR
    advice = "Give the prediction and the target the same shape."
    fixes = Safety.REVIEW
    leaves_alone = "Squeezed outputs, and shapes that the code does not show."
    setup = IMPORTS
    flagged = [
        """
          features = torch.randn(100, 8)
          targets = features.sum(dim=1)
          model = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 1))
          for x, y in torch.utils.data.DataLoader(torch.utils.data.TensorDataset(features, targets), 10):
        -     loss = F.mse_loss(model(x), y)
        +     loss = F.mse_loss(model(x).squeeze(-1), y)
        """,
        """
          y = torch.randn(100, 1)
        - loss = nn.L1Loss()(nn.Linear(8, 1)(x).view(-1), y)
        + loss = nn.L1Loss()(nn.Linear(8, 1)(x).view(-1), y.squeeze(-1))
        """,
    ]
    accepted = [
        """
        loss = F.mse_loss(nn.Linear(8, 1)(x).squeeze(1), torch.randn(100))
        """,
        """
        for x, y in loader:
            loss = F.mse_loss(nn.Linear(8, 1)(x), y)
        """,
    ]

    def check(self, facts: Facts) -> Iterator[Diagnostic]:
        for loss in losses(facts):
            shapes = [shape(loss.prediction), shape(loss.target)] if loss.kind in REGRESSION else []
            for position, keyword in enumerate(("input", "target") if shapes else ()):
                column, vector = shapes[position], shapes[1 - position]
                if column and vector and column[1:] == (1,) and len(vector) == 1 and 1 not in (column[0], vector[0]):
                    node = loss.call.argument_node(position, keyword)
                    edit = Replace(Place(loss.call.source, node), "$.squeeze(-1)") if node else None
                    sides = ("prediction", "target")
                    message = f"the {sides[position]} has shape (N, 1) but the {sides[1 - position]} has shape (N,)"
                    yield self.report(loss.call, message, fix=Fix.review("Drop the extra axis", edit) if edit else None)
