"""The fields of Caffe's messages that this package reads, from BVLC Caffe and from its forks, and
the few that only the torch engine has.

Each entry is `name:type@number`, with `=default` where that is not zero and `[]` for a repeated
field. Prototxts match by name, so a number is given only where a binary file is read by it, and
where the forks agree on it. Fields are printed in the order given, on which stored fingerprints
depend: append.
"""

BINARY = {
    "Datum": """channels:int32@1 height:int32@2 width:int32@3 data:bytes@4 label:int32@5
        float_data:float[]@6 encoded:bool@7""",
    "Shape": "dim:int64[]@1",
    "Blob": """num:int32@1 channels:int32@2 height:int32@3 width:int32@4 data:float[]@5
        shape:Shape@7 double_data:double[]@8 raw_data_type:int32@10 raw_data:bytes@12""",
}

ENUMS = {
    "Phase": "TRAIN TEST",
    "Mode": "CPU GPU",
    "Engine": "DEFAULT CAFFE CUDNN",
    "Fan": "FAN_IN FAN_OUT AVERAGE",
    "Normalization": "FULL VALID BATCH_SIZE NONE",
    "Sharing": "STRICT PERMISSIVE",
    "SnapshotFormat": "HDF5 BINARYPROTO",
    "Method": "SGD NESTEROV ADAGRAD RMSPROP ADADELTA ADAM",
    "V1Type": """
        NONE@0 ABSVAL@35 ACCURACY@1 ARGMAX@30 BNLL@2 CONCAT@3 CONTRASTIVE_LOSS@37 CONVOLUTION@4
        DATA@5 DECONVOLUTION@39 DROPOUT@6 DUMMY_DATA@32 ELTWISE@25 EUCLIDEAN_LOSS@7 EXP@38 FLATTEN@8
        HDF5_DATA@9 HDF5_OUTPUT@10 HINGE_LOSS@28 IM2COL@11 IMAGE_DATA@12 INFOGAIN_LOSS@13
        INNER_PRODUCT@14 LRN@15 MEMORY_DATA@29 MULTINOMIAL_LOGISTIC_LOSS@16 MVN@34 POOLING@17
        POWER@26 RELU@18 SIGMOID@19 SIGMOID_CROSS_ENTROPY_LOSS@27 SILENCE@36 SLICE@33 SOFTMAX@20
        SOFTMAX_LOSS@21 SPLIT@22 TANH@23 THRESHOLD@31 WINDOW_DATA@24""",
}

# {settings} stands for the field that each layer type brings, such as convolution_param.
_ANY_LAYER = "transform_param:Transform {settings} loss_param:Loss"

TEXT = {
    "Net": """name:string@1 input:string[]@3 input_dim:int32[]@4 input_shape:Shape[]@8 state:State
        force_backward:bool debug_info:bool mem_param:Memory layer:Layer[] layers:V1Layer[]""",
    "Shape": BINARY["Shape"],
    "Memory": "optimize_train:bool=true optimize_test:bool exclude_blob:string[]",
    "State": "phase:Phase=TEST level:int32 stage:string[]",
    "Rule": "phase:Phase min_level:int32 max_level:int32 stage:string[] not_stage:string[]",
    "Param": "name:string@1 lr_mult:float@3=1 decay_mult:float@4=1 share_mode:Sharing@2",
    "Filler": """type:string@1=constant value:float@2 min:float@3 max:float@4=1 mean:float@5
        std:float@6=1 sparse:int32@7=-1 variance_norm:Fan@8""",
    "Layer": f"""name:string@1 type:string@2 bottom:string[]@3 top:string[]@4 include:Rule[]
        exclude:Rule[] phase:Phase param:Param[]@6 propagate_down:bool[] loss_weight:float[]@5
        {_ANY_LAYER}""",
    "V1Layer": f"""name:string@4 type:V1Type@5 bottom:string[]@2 top:string[]@3 include:Rule[]
        exclude:Rule[] param:string[]@1001 blob_share_mode:Sharing[] blobs_lr:float[]@7
        weight_decay:float[]@8 loss_weight:float[]@35 {_ANY_LAYER} layer:V0Layer""",
    "V0Layer": """name:string@1 type:string@2 blobs_lr:float[]@51 weight_decay:float[]@52
        num_output:uint32@3 biasterm:bool@4 weight_filler:Filler@5 bias_filler:Filler@6
        kernelsize:uint32@8 stride:uint32@10 pad:uint32@7 group:uint32@9 pool:Pool@11
        dropout_ratio:float@12 local_size:uint32@13 alpha:float@14 beta:float@15 k:float@22
        concat_dim:uint32@65 source:string@16 batchsize:uint32@19 rand_skip:uint32@53
        shuffle_images:bool@64 new_height:int32@62 new_width:int32@63 scale:float@17
        meanfile:string@18 cropsize:uint32@20 mirror:bool@21""",
    "Transform": """scale:float@1=1 mirror:bool@2 crop_size:uint32@3 mean_file:string@4
        mean_value:float[]@5 force_color:bool@6 force_gray:bool@7 fix_crop:bool more_fix_crop:bool
        multi_scale:bool scale_ratios:float[] max_distort:int32=1 jitter:float mixup:float""",
    "Loss": """ignore_label:int32@1 normalize:bool@2 normalization:Normalization@3=VALID
        label_smoothing:float""",
    "Solver": """net:string net_param:Net train_net:string train_net_param:Net train_state:State
        test_net:string[] test_net_param:Net[] test_state:State[] test_iter:int32[]
        test_interval:int32 test_initialization:bool=true test_compute_loss:bool base_lr:float
        lr_policy:string gamma:float power:float stepsize:int32 stepvalue:int32[] max_iter:int32
        iter_size:int32=1 momentum:float weight_decay:float regularization_type:string=L2
        clip_gradients:float=-1 display:int32 average_loss:int32=1 snapshot:int32
        snapshot_prefix:string snapshot_after_train:bool=true snapshot_diff:bool
        snapshot_format:SnapshotFormat=BINARYPROTO random_seed:int64=-1 solver_mode:Mode=GPU
        device_id:int32[] group_id:int32[] type:string=SGD solver_type:Method delta:float
        momentum2:float rms_decay:float weights:string[] debug_info:bool richness:int32
        layer_wise_reduce:bool warmup_iter:int32 muon_lr_mult:float=1 muon_weight_decay:float
        statistics_iter:int32""",
}

# Every message above also lists the fields that it does not declare, as the file has them.
FOREIGN = "name:string text:string line:int32"

# The number of each block of settings in a layer, and in a V1 layer. Forks agree on these, but
# each numbered the later blocks as it liked.
BLOCK_NUMBERS = {
    "transform_param": (100, 36),
    "loss_param": (101, 42),
    "accuracy_param": (102, 27),
    "argmax_param": (103, 23),
    "concat_param": (104, 9),
    "convolution_param": (106, 10),
    "data_param": (107, 11),
    "dropout_param": (108, 12),
    "dummy_data_param": (109, 26),
    "eltwise_param": (110, 24),
    "exp_param": (111, 41),
    "hdf5_data_param": (112, 13),
    "hinge_loss_param": (114, 29),
    "image_data_param": (115, 15),
    "inner_product_param": (117, 17),
    "lrn_param": (118, 18),
    "memory_data_param": (119, 22),
    "mvn_param": (120, 34),
    "pooling_param": (121, 19),
    "power_param": (122, 21),
    "relu_param": (123, 30),
    "sigmoid_param": (124, 38),
    "softmax_param": (125, 39),
    "slice_param": (126, 31),
    "tanh_param": (127, 37),
    "threshold_param": (128, 25),
    "prelu_param": (131, None),
    "spp_param": (132, None),
    "reshape_param": (133, None),
    "log_param": (134, None),
    "flatten_param": (135, None),
    "reduction_param": (136, None),
}

# Other forks' fields that only tune their own speed, memory or number format.
ONLY_TUNING = """engine threads parser_threads cache precache use_gpu_transform forward_type
    backward_type forward_math backward_math default_forward_type default_backward_type
    default_forward_math default_backward_math cudnn_math_override default_cudnn_math_override
    conv_algos_override default_conv_algos_override cudnn_convolution_algo_seeker reduce_buckets
    eltwise_mem_sharing global_grad_scale global_grad_scale_adaptive solver_data_type
    store_blobs_in_old_format forward_packing"""
