! Steps a pendulum with its surrogate, through iso_c_binding: swing pendulum.fnn
! Prints the state after two seconds, and then the rows of the Jacobian of one step from there.

! The part of fastnn.h that the program needs.
module fastnn
  use, intrinsic :: iso_c_binding
  implicit none

  integer(c_int32_t), parameter :: FASTNN_OK = 0, FASTNN_CPU = 0, FASTNN_FLOAT32 = 0

  type, bind(c) :: fastnn_shape
    integer(c_int64_t) :: size, rank, axes(8)
  end type

  type, bind(c) :: fastnn_model_info
    type(fastnn_shape) :: input, output
    integer(c_int32_t) :: dtype
  end type

  type, bind(c) :: fastnn_context_config
    integer(c_int32_t) :: x_dtype = FASTNN_FLOAT32, y_dtype = FASTNN_FLOAT32
    integer(c_int64_t) :: rows = 0, ldx = 0, ldy = 0
    integer(c_int32_t) :: jacobian = 0, threads = 0
    type(c_ptr) :: stream = c_null_ptr
  end type

  interface
    type(c_ptr) function fastnn_last_error() bind(c)
      import
    end function

    integer(c_int32_t) function fastnn_model_load(path, device, model) bind(c)
      import
      character(kind=c_char), intent(in) :: path(*)
      integer(c_int32_t), value :: device
      type(c_ptr), intent(out) :: model
    end function

    integer(c_int32_t) function fastnn_model_describe(model, info) bind(c)
      import
      type(c_ptr), value :: model
      type(fastnn_model_info), intent(out) :: info
    end function

    integer(c_int32_t) function fastnn_context_create(model, config, context) bind(c)
      import
      type(c_ptr), value :: model
      type(fastnn_context_config), intent(in) :: config
      type(c_ptr), intent(out) :: context
    end function

    integer(c_int32_t) function fastnn_predict(context, rows, x, y) bind(c)
      import
      type(c_ptr), value :: context
      integer(c_int64_t), value :: rows
      real(c_float), intent(in) :: x(*)
      real(c_float), intent(out) :: y(*)
    end function

    integer(c_int32_t) function fastnn_jacobian(context, rows, x, jacobians) bind(c)
      import
      type(c_ptr), value :: context
      integer(c_int64_t), value :: rows
      real(c_float), intent(in) :: x(*)
      real(c_float), intent(out) :: jacobians(*)
    end function

    subroutine fastnn_context_free(context) bind(c)
      import
      type(c_ptr), value :: context
    end subroutine

    subroutine fastnn_model_free(model) bind(c)
      import
      type(c_ptr), value :: model
    end subroutine

    integer(c_size_t) function strlen(text) bind(c)
      import
      type(c_ptr), value :: text
    end function
  end interface

contains

  subroutine check(status)
    use, intrinsic :: iso_fortran_env, only: error_unit
    integer(c_int32_t), intent(in) :: status
    character(kind=c_char), pointer :: message(:)

    if (status == FASTNN_OK) return
    call c_f_pointer(fastnn_last_error(), message, [strlen(fastnn_last_error())])
    write (error_unit, '(*(a))') message
    stop 1
  end subroutine
end module

program swing
  use fastnn
  implicit none

  character(4096) :: path
  type(c_ptr) :: model, context
  type(fastnn_model_info) :: info
  ! C's axes come in reverse: this is (inputs, outputs), and a batch would be (features, rows).
  real(c_float) :: state(2), next(2), jacobian(2, 2)
  integer :: step

  call get_command_argument(1, path)
  call check(fastnn_model_load(trim(path)//c_null_char, FASTNN_CPU, model))
  call check(fastnn_model_describe(model, info))
  if (info%input%size /= 2 .or. info%output%size /= 2) error stop 'expected 2 inputs and 2 outputs'
  call check(fastnn_context_create(model, fastnn_context_config(jacobian=1), context))

  state = [1.0, 0.0]
  do step = 1, 20
    call check(fastnn_predict(context, 1_c_int64_t, state, next))
    state = next
  end do
  call check(fastnn_jacobian(context, 1_c_int64_t, state, jacobian))
  print '(2es17.8)', state, jacobian

  call fastnn_context_free(context)
  call fastnn_model_free(model)
end program
