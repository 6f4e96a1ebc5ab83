"""The fields of Caffe's messages that this package reads, from BVLC Caffe and from the fork.

Each entry is `name:type@number`, with `=default` where that is not zero and `[]` for a repeated
field. Prototxts match by name, so a number is given only where a binary file depends on it.
Without one, fields are printed in the order given, on which stored fingerprints depend: append.
"""

BINARY = {
    "Datum": """channels:int32@1 height:int32@2 width:int32@3 data:bytes@4 label:int32@5
        float_data:float[]@6 encoded:bool@7""",
    "Shape": "dim:int64[]@1",
    "Blob": """num:int32@1 channels:int32@2 height:int32@3 width:int32@4 data:float[]@5
        shape:Shape@7 double_data:double[]@8""",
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
        NONE ABSVAL ACCURACY ARGMAX BNLL CONCAT CONTRASTIVE_LOSS CONVOLUTION DATA DECONVOLUTION
        DROPOUT DUMMY_DATA ELTWISE EUCLIDEAN_LOSS EXP FLATTEN HDF5_DATA HDF5_OUTPUT HINGE_LOSS
        IM2COL IMAGE_DATA INFOGAIN_LOSS INNER_PRODUCT LRN MEMORY_DATA MULTINOMIAL_LOGISTIC_LOSS MVN
        POOLING POWER RELU SIGMOID SIGMOID_CROSS_ENTROPY_LOSS SILENCE SLICE SOFTMAX SOFTMAX_LOSS
        SPLIT TANH THRESHOLD WINDOW_DATA""",
}

# {settings} stands for the field that each layer type brings, such as convolution_param.
_ANY_LAYER = "loss_weight:float[] transform_param:Transform {settings} loss_param:Loss"

TEXT = {
    "Net": """name:string input:string[] input_dim:int32[] input_shape:Shape[] state:State
        force_backward:bool debug_info:bool mem_param:Memory layer:Layer[] layers:V1Layer[]""",
    "Shape": BINARY["Shape"],
    "Memory": "optimize_train:bool=true optimize_test:bool exclude_blob:string[]",
    "State": "phase:Phase=TEST level:int32 stage:string[]",
    "Rule": "phase:Phase min_level:int32 max_level:int32 stage:string[] not_stage:string[]",
    "Param": "name:string lr_mult:float=1 decay_mult:float=1 share_mode:Sharing",
    "Filler": """type:string=constant value:float min:float max:float=1 mean:float std:float=1
        sparse:int32=-1 variance_norm:Fan""",
    "Layer": f"""name:string type:string bottom:string[] top:string[] include:Rule[] exclude:Rule[]
        phase:Phase param:Param[] propagate_down:bool[] {_ANY_LAYER}""",
    "V1Layer": f"""name:string type:V1Type bottom:string[] top:string[] include:Rule[]
        exclude:Rule[] param:string[] blob_share_mode:Sharing[] blobs_lr:float[]
        weight_decay:float[] {_ANY_LAYER} layer:V0Layer""",
    "V0Layer": """name:string type:string blobs_lr:float[] weight_decay:float[] num_output:uint32
        biasterm:bool weight_filler:Filler bias_filler:Filler kernelsize:uint32 stride:uint32
        pad:uint32 group:uint32 pool:Pool dropout_ratio:float local_size:uint32 alpha:float
        beta:float k:float concat_dim:uint32 source:string batchsize:uint32 rand_skip:uint32
        shuffle_images:bool new_height:int32 new_width:int32 scale:float meanfile:string
        cropsize:uint32 mirror:bool""",
    "Transform": """scale:float=1 mirror:bool crop_size:uint32 mean_file:string mean_value:float[]
        force_color:bool force_gray:bool fix_crop:bool more_fix_crop:bool multi_scale:bool
        scale_ratios:float[] max_distort:int32=1""",
    "Loss": "ignore_label:int32 normalize:bool normalization:Normalization=VALID",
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
        layer_wise_reduce:bool""",
}
