"""Does the bound move within a trial? `Fit.bound`, `verdict` and the report all ask here.

`reading` decides how the bound can be read: by the `wide` model, which allows for every flaw, or by
the `exact` estimate for a decider that has none. `calls` turns either into an early rise and a late
fall.
"""
