"""The values in Table 1 of Holsclaw (2010), as strings to preserve their printed precision."""

PUBLISHED = {
    2: {
        "lambda1": "0.23", "lambda2": "2.40",
        "q11": "0.97", "q12": "0.03",
        "q21": "0.33", "q22": "0.66",
        "AIC": "362.96", "BIC": "376.88", "DIC": "341.81", "Post": "0.00",
        "PPQL1": "198.92", "PPQL2": "178.54", "PPLL1": "246.68", "PPLL2": "167.77",
    },
    3: {
        "lambda1": "0.08", "lambda2": "0.63", "lambda3": "3.25",
        "q11": "0.93", "q12": "0.06", "q13": "0.006",
        "q21": "0.09", "q22": "0.89", "q23": "0.03",
        "q31": "0.23", "q32": "0.02", "q33": "0.75",
        "AIC": "350.20", "BIC": "381.52", "DIC": "386.36", "Post": "0.999",
        "PPQL1": "189.90", "PPQL2": "173.15", "PPLL1": "251.87", "PPLL2": "157.47",
    },
}  # fmt: skip

#: The AIC that the paper derives from Scott (2002).
SCOTT_AIC = {2: 309.4, 3: 299.4}

#: The paper's names for the states, in order of rate.
STATE_NAMES = {2: ("relaxed", "excited"), 3: ("relaxed", "transition", "excited")}
