hetevidence fit trust --models constant --out results/trust
hetevidence fit trials.csv --cost 0.02 --deadline 10 --out results/lab
hetevidence power --design examples/design.toml
hetevidence experiment --design examples/design.toml --participants 32 --out results/study
hetevidence experiment serve results/study
hetevidence fit results/study --out results/fitted
hetevidence solve --design items.toml
hetevidence train --design items.toml --out results/items
hetevidence report results/items
hetevidence evaluate in-turn --design items.toml
hetevidence sweep active-tasks --out results/active
hetevidence fit trials.csv --design items.toml --effect "extra_cost ~ group" --out results/lab
hetevidence ask results/lab --contrast "bound_log10 ~ condition[T.dear] - condition[T.mid]" --correlation "bound_log10 ~ anxiety" --steps regressors.csv --out results/asked
hetevidence train --cost 0.02 --deadline 10 --out results/one
hetevidence evaluate results/one --greedy
hetevidence report results/one
hetevidence solve --design blocks.toml
hetevidence train --design blocks.toml --out results/blocks
hetevidence report results/blocks
hetevidence fit trials.csv --design design.toml --effect "bound_log10 ~ condition + group" --out results/lab
hetevidence fit trust --out results/trust
hetevidence sweep study-networks --out results/study
hetevidence report results/study
hetevidence sweep early-commitment --seeds 2 --out results/early
hetevidence report results/early
hetevidence sweep field-tasks --seeds 1 --out results/field
hetevidence report results/field
hetevidence sweep blocks --seeds 5 --out results/blocks
hetevidence report results/blocks
hetevidence fit trials.csv --deadline 10 --cost 0.02 --out results/lab
hetevidence reproduce --out results
hetevidence train --design examples/design.toml --cue cost --out results/cued
hetevidence evaluate results/cued --condition cheap --cost 0.02
hetevidence report results/cued
hetevidence experiment --design design.toml --participants 32 --out study
hetevidence experiment serve study
hetevidence experiment status study
hetevidence fit study --out results/study
hetevidence score my_module:make_agent --out results/suite
hetevidence score ppo --only easy --out results/suite
hetevidence score ours --out results/suite
hetevidence sweep my.toml --out results/mine
hetevidence report results/mine
hetevidence sweep my.toml --out results/mine --scheduler tcp://127.0.0.1:8786
