# test_cuda is linked to the driver's double, which dlopen then finds under the driver's name.

$(OUT)/libcuda.so.1: ../cuda/driver_double.c ../cuda/driver_double.h
	@mkdir -p $(@D)
	@$(COMPILE) -shared -fPIC -Wl,-soname,libcuda.so.1 $< -o $@

$(OUT)/test_cuda: test_cuda.c check.c $(OUT)/libndport.a $(OUT)/libcuda.so.1
	@$(COMPILE) check.c $< $(OUT)/libndport.a $(OUT)/libcuda.so.1 -Wl,-rpath,'$$ORIGIN' $(WRAP) \
		-lm -ldl -o $@
