"""Animation: from measured parameters and a scene to a pose for each layer and frame.

Each kind of motion plans the subject's path in closed form, which keeps the reference's timing exact. `simulation`
drives the subject along that plan in pymunk, and releases it when it strikes an obstacle or the plan ends.

Every `times` argument is evenly spaced from 0, in seconds of the reference from the start of its motion.
"""
