"""JSONSchemaBench's third axis: does a constraint make the model's answers better or worse?"""
